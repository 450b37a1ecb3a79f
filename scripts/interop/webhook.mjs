// Usage: node webhook.mjs SECRET HEADERS_JSON <BODY
// Verifies a delivery's signature and prints its payload. It also checks that a modified body fails verification.
import assert from "node:assert";
import { text } from "node:stream/consumers";
import { Webhook, WebhookVerificationError } from "standardwebhooks";

const webhook = new Webhook(process.argv[2]);
const headers = JSON.parse(process.argv[3]);
const body = await text(process.stdin);

console.log(JSON.stringify(webhook.verify(body, headers)));
assert.throws(() => webhook.verify(body + " ", headers), WebhookVerificationError);
