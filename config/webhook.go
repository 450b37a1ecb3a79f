package config

import (
	"maps"

	"github.com/holdfast/holdfast/handlers"
	"github.com/holdfast/holdfast/job"
)

// addDeliveryPipeline validates the webhook of a pipeline, and adds to cfg a delivery pipeline and a component that
// call it. Each delivery is then an ordinary job: it is durable, is retried, waits during an outage and can become a
// dead letter.
func (v validator) addDeliveryPipeline(cfg *Config, pipelineName string, webhook *Component) {
	if webhook == nil {
		return
	}
	v = v.atPath("webhook").withLabel("the webhook of %s", v.label)
	if _, ok := webhook.Handler.(handlers.Webhook); !ok {
		v.addProblemf(" must have a handlers.Webhook")
		return
	}

	component, _ := v.normalizeComponent(*webhook)
	pipeline := cfg.Pipelines[pipelineName]
	pipeline.Webhook = &component
	cfg.Pipelines[pipelineName] = pipeline

	deliveryName := job.DeliveryPipeline(pipelineName)
	cfg.Components[deliveryName] = component
	cfg.Pipelines[deliveryName] = Pipeline{
		Steps:   []Step{{Name: "deliver", Use: []Choice{{Component: deliveryName}}}},
		MaxWait: new(defaultMaxWait),
	}
}

// removeDeliveryPipelines returns cfg without what addDeliveryPipeline added, so that it can be normalized again.
func removeDeliveryPipelines(cfg Config) Config {
	cfg.Components = maps.Clone(cfg.Components)
	cfg.Pipelines = maps.Clone(cfg.Pipelines)
	for name, component := range cfg.Components {
		_, isWebhook := component.Handler.(handlers.Webhook)
		if isWebhook && job.IsDelivery(name) {
			delete(cfg.Components, name)
			delete(cfg.Pipelines, name)
		}
	}
	return cfg
}
