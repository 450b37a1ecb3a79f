// Package apitest tests the HTTP API and the model APIs against api/openapi.yaml and the official SDK.
package apitest
