// Usage: node producer.mjs SERVER submit ID INPUT
//        node producer.mjs SERVER result ID
// A producer for the pipeline "chat" that uses only the NATS client library.
import { jetstream } from "@nats-io/jetstream";
import { connect } from "@nats-io/transport-node";

const [servers, command, id, input] = process.argv.slice(2);
const nc = await connect({ servers });
const js = jetstream(nc);

if (command === "submit") {
  console.log(JSON.stringify(await js.publish("holdfast.submit.chat", JSON.stringify({ id, input }))));
} else {
  // In a subject, each byte of the id other than A-Z, a-z, 0-9, "_" and "-" is written as "=" and two hex digits.
  const escapedID = Buffer.from(id)
    .toString("latin1")
    .replace(/[^\w-]/g, (byte) => "=" + byte.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0"));
  const consumer = await js.consumers.get("HOLDFAST_RESULTS", { filter_subjects: [`holdfast.results.chat.${escapedID}`] });
  const message = await consumer.next({ expires: 30_000 });
  if (!message) throw new Error(`no result for job ${id} within 30 s`);
  console.log(message.string());
}
await nc.close();
