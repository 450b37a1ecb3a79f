// Usage: node openai.mjs BASE_URL MODEL plain|stream
// Requests one chat completion with the official client, and prints a JSON report of the outcome.
import { subscribe } from "node:diagnostics_channel";
import OpenAI from "openai";

const [baseURL, model, mode] = process.argv.slice(2);
const report = { requestCount: 0 };
// Requests are counted in Node's HTTP layer, so that the client keeps its default retries and its default fetch.
subscribe("undici:request:create", () => report.requestCount++);

const { completions } = new OpenAI({ baseURL, apiKey: "unused" }).chat;
const request = { model, messages: [{ role: "user", content: "When is high tide?" }], stream: mode === "stream" };
try {
  const { data, response } = await completions.create(request).withResponse();
  report.status = response.status;
  report.provider = response.headers.get("X-Holdfast-Provider");
  report.degradationLevel = response.headers.get("X-Holdfast-Degradation-Level");
  const completion = request.stream ? await accumulateStream(data) : data;
  const [{ message, finish_reason }] = completion.choices;
  Object.assign(report, { role: message.role, content: message.content, finishReason: finish_reason });
} catch (error) {
  if (!(error instanceof OpenAI.APIError) || !error.error) throw error;
  Object.assign(report, { status: error.status ?? report.status, error: error.error.message });
}
console.log(JSON.stringify(report));

// The client's own accumulator throws if the stream has no role or no finish_reason.
async function accumulateStream(stream) {
  const { ChatCompletionStream } = await import("openai/lib/ChatCompletionStream");
  const lines = [];
  for await (const chunk of stream) lines.push(`${JSON.stringify(chunk)}\n`);
  return ChatCompletionStream.fromReadableStream(new Blob(lines).stream()).finalChatCompletion();
}
