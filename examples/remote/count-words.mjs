// A remote component, in JavaScript with no dependencies. Start it with: node count-words.mjs [PORT]

import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });

// Counts the words of config.text in any language, also one that is written without spaces.
function countWords(definition, component) {
  const { text, target = "words" } = component.config;
  if (typeof text !== "string") throw new Error("config.text must be text.");
  let count = 0;
  for (const segment of segmenter.segment(text)) if (segment.isWordLike) count += 1;
  definition.context[target] = count;
  definition.status.log.push({ namespace: "CountWords", level: "info", message: `Counted ${count} words.` });
  return null; // or the key of the step to go to
}

async function invoke(request) {
  const url = new URL(request.url, "http://localhost");
  if (request.method !== "POST" || url.pathname !== "/invoke_component") throw new Error("POST /invoke_component");
  const definition = await json(request);
  const component = definition.flow.find(({ key }) => key === url.searchParams.get("component_key"));
  try {
    return { flow_definition: definition, next: countWords(definition, component) };
  } catch (error) {
    definition.status.error = error.message;
    return { flow_definition: definition, next: "exit" };
  }
}

const server = createServer(async (request, response) => {
  const [status, body] = await invoke(request).then(
    (reply) => [200, reply],
    (error) => [400, { error: error.message }],
  );
  response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
});

server.listen(Number(process.argv[2] ?? 8100), "127.0.0.1", () => {
  console.log(`Listening on http://127.0.0.1:${server.address().port}`);
});
