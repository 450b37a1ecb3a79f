// Package interop tests the built commands against third-party software: the OpenAI, NATS and Standard Webhooks libraries
// for Node.js, the reference MCP server, Chromium and promtool. It needs Linux, Node.js, Chromium and promtool.
//
//	npm ci --prefix scripts/interop
//	go test -tags interop ./scripts/interop
package interop
