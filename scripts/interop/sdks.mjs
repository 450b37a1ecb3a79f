// Usage: node sdks.mjs WORKER_URL API_KEY MODEL...
// Runs four features with each client and model, and prints each result or error as {model: {client: {feature: text}}}.
// A client is given only the base URL and the key.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { zodOutputFormat } from "@anthropic-ai/sdk/helpers/zod";
import { ChatAnthropic } from "@langchain/anthropic";
import { tool as createLangChainTool } from "@langchain/core/tools";
import { ChatOpenAI } from "@langchain/openai";
import * as agents from "@openai/agents";
import * as ai from "ai";
import OpenAI from "openai";
import { zodResponseFormat, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [workerURL, apiKey, ...models] = process.argv.slice(2);
const baseURL = `${workerURL}/v1`;
const textPrompt = "When is high tide?";
const toolPrompt = "What is the weather in Oslo?";
const schemaPrompt = "Name a city.";
const citySchema = z.object({ city: z.string() });
const weatherTool = { name: "get_weather", description: "Gets the weather" };
const parameters = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };

const getWeather = ({ city }) => `sunny in ${city}`;
const createMessages = (content) => [{ role: "user", content }];
const joinTexts = async (texts) => (await Array.fromAsync(texts)).join("");

function useOpenAIChat(model) {
  const { completions } = new OpenAI({ baseURL, apiKey }).chat;
  const getMessage = (completion) => completion.choices[0].message;
  return {
    text: async () => getMessage(await completions.create({ model, messages: createMessages(textPrompt) })).content,
    stream: () => completions.stream({ model, messages: createMessages(textPrompt) }).finalContent(),
    tool() {
      const tools = [{ type: "function", function: { ...weatherTool, parameters, function: getWeather, parse: JSON.parse } }];
      return completions.runTools({ model, messages: createMessages(toolPrompt), tools }).finalContent();
    },
    async structured() {
      const request = { model, messages: createMessages(schemaPrompt), response_format: zodResponseFormat(citySchema, "city") };
      return getMessage(await completions.parse(request)).parsed.city;
    },
  };
}

function useOpenAIResponses(model) {
  const { responses } = new OpenAI({ baseURL, apiKey });
  return {
    text: async () => (await responses.create({ model, input: textPrompt })).output_text,
    stream: async () => (await responses.stream({ model, input: textPrompt }).finalResponse()).output_text,
    async tool() {
      const tools = [{ type: "function", ...weatherTool, parameters }];
      const { output } = await responses.create({ model, input: toolPrompt, tools });
      const call = output.find((item) => item.type === "function_call");
      const result = { type: "function_call_output", call_id: call.call_id, output: getWeather(JSON.parse(call.arguments)) };
      return (await responses.create({ model, input: [...createMessages(toolPrompt), ...output, result], tools })).output_text;
    },
    async structured() {
      return (await responses.parse({ model, input: schemaPrompt, text: { format: zodTextFormat(citySchema, "city") } })).output_parsed.city;
    },
  };
}

function useAnthropic(model) {
  const { messages } = new Anthropic({ baseURL: workerURL, apiKey });
  const createRequest = (prompt) => ({ model, max_tokens: 1024, messages: createMessages(prompt) });
  const getText = (message) => message.content.find((block) => block.type === "text").text;
  return {
    text: async () => getText(await messages.create(createRequest(textPrompt))),
    stream: () => messages.stream(createRequest(textPrompt)).finalText(),
    async tool() {
      const request = { ...createRequest(toolPrompt), tools: [{ ...weatherTool, input_schema: parameters }] };
      const { content } = await messages.create(request);
      const call = content.find((block) => block.type === "tool_use");
      const result = { type: "tool_result", tool_use_id: call.id, content: getWeather(call.input) };
      request.messages.push({ role: "assistant", content }, { role: "user", content: [result] });
      return getText(await messages.create(request));
    },
    async structured() {
      const request = { ...createRequest(schemaPrompt), output_config: { format: zodOutputFormat(citySchema) } };
      return (await messages.parse(request)).parsed_output.city;
    },
  };
}

function useVercel(model) {
  return {
    text: async () => (await ai.generateText({ model, prompt: textPrompt })).text,
    stream: () => joinTexts(ai.streamText({ model, prompt: textPrompt }).textStream),
    async tool() {
      const tools = { [weatherTool.name]: ai.tool({ inputSchema: citySchema, execute: getWeather }) };
      return (await ai.generateText({ model, prompt: toolPrompt, tools, stopWhen: ai.stepCountIs(2) })).text;
    },
    structured: async () => (await ai.generateText({ model, prompt: schemaPrompt, output: ai.Output.object({ schema: citySchema }) })).output.city,
  };
}

function useAgents(model) {
  const runner = new agents.Runner({ modelProvider: new agents.OpenAIProvider({ baseURL, apiKey }), tracingDisabled: true });
  const createAgent = (options) => new agents.Agent({ name: "Assistant", instructions: "Be brief.", model, ...options });
  return {
    text: async () => (await runner.run(createAgent(), textPrompt)).finalOutput,
    stream: async () => joinTexts((await runner.run(createAgent(), textPrompt, { stream: true })).toTextStream()),
    async tool() {
      const tools = [agents.tool({ ...weatherTool, parameters: citySchema, execute: getWeather })];
      return (await runner.run(createAgent({ tools }), toolPrompt)).finalOutput;
    },
    structured: async () => (await runner.run(createAgent({ outputType: citySchema }), schemaPrompt)).finalOutput.city,
  };
}

function useLangChain(model) {
  return {
    text: async () => (await model.invoke(textPrompt)).text,
    stream: async () => (await Array.fromAsync(await model.stream(textPrompt), (chunk) => chunk.text)).join(""),
    async tool() {
      const tool = createLangChainTool(getWeather, { ...weatherTool, schema: citySchema });
      const modelWithTool = model.bindTools([tool]);
      const message = await modelWithTool.invoke(toolPrompt);
      return (await modelWithTool.invoke([...createMessages(toolPrompt), message, await tool.invoke(message.tool_calls[0])])).text;
    },
    structured: async () => (await model.withStructuredOutput(citySchema).invoke(schemaPrompt)).city,
  };
}

const clients = {
  "openai chat": useOpenAIChat,
  "openai responses": useOpenAIResponses,
  anthropic: useAnthropic,
  "ai openai": (model) => useVercel(createOpenAI({ baseURL, apiKey })(model)),
  "ai openai chat": (model) => useVercel(createOpenAI({ baseURL, apiKey }).chat(model)),
  "ai anthropic": (model) => useVercel(createAnthropic({ baseURL, apiKey })(model)),
  agents: useAgents,
  "langchain openai": (model) => useLangChain(new ChatOpenAI({ model, apiKey, configuration: { baseURL } })),
  "langchain anthropic": (model) => useLangChain(new ChatAnthropic({ model, apiKey, anthropicApiUrl: workerURL })),
};

agents.setTracingDisabled(true);
globalThis.AI_SDK_LOG_WARNINGS = false; // They would go to standard output.
const report = {};
for (const model of models) {
  report[model] = {};
  for (const [clientName, useClient] of Object.entries(clients)) {
    const results = {};
    for (const [feature, runFeature] of Object.entries(useClient(model))) {
      results[feature] = await runFeature().catch((error) => `failed: ${error.message}`);
    }
    report[model][clientName] = results;
  }
}
console.log(JSON.stringify(report));
