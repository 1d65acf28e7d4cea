// A tool loop in each npm client. Reads one job a line, and answers with one line of JSON.
import { createInterface } from "node:readline";
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { zodFunction, zodResponsesFunction } from "openai/helpers/zod";
import { z } from "zod";

const QUESTION = "Weather in Zürich?";
const MAX_TURNS = 3;
const parameters = z.object({ city: z.string() });
process.env.OPENAI_API_KEY = process.env.ANTHROPIC_API_KEY = "unused";
globalThis.AI_SDK_LOG_WARNINGS = false;

async function node_openai({ url, route, stream }, weather) {
  const client = new OpenAI({ baseURL: url, maxRetries: 0 });
  const history = [{ role: "user", content: QUESTION }];
  if (route === "chat") {
    const tools = [zodFunction({ name: "get_weather", parameters, function: weather })];
    const body = { model: "m", messages: history, tools, stream };
    return client.chat.completions.runTools(body, { maxChatCompletions: MAX_TURNS }).finalContent();
  }
  const tools = [zodResponsesFunction({ name: "get_weather", parameters })];
  for (let turn = 0; turn < MAX_TURNS; turn++) {
    const body = { model: "m", input: history, tools };
    const response = await (stream ? client.responses.stream(body).finalResponse() : client.responses.parse(body));
    const calls = response.output.filter((item) => item.type === "function_call");
    if (!calls.length) return response.output_text;
    history.push(...response.output);
    for (const { call_id, arguments: text } of calls) {
      history.push({ type: "function_call_output", call_id, output: weather(JSON.parse(text)) });
    }
  }
  throw new Error("The loop did not end.");
}

async function node_ai({ url, route, stream }, weather) {
  const create = { chat: createOpenAICompatible, responses: createOpenAI, messages: createAnthropic }[route];
  const provider = create({ baseURL: url, ...(route === "chat" && { name: "turngate" }) });
  const options = {
    model: provider("m"),
    prompt: QUESTION,
    tools: { get_weather: tool({ inputSchema: parameters, execute: weather }) },
    providerOptions: { openai: { store: false, include: ["reasoning.encrypted_content"] } },
    stopWhen: stepCountIs(MAX_TURNS),
    maxRetries: 0,
  };
  if (!stream) return (await generateText(options)).text;
  const result = streamText({ ...options, onError() {} });
  for await (const part of result.fullStream) {
    if (part.type === "error") throw part.error;
  }
  return result.text;
}

for await (const line of createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  const calls = [];
  const weather = ({ city }) => {
    calls.push(city);
    return "21 degrees";
  };
  try {
    const answer = await { node_openai, node_ai }[job.client](job, weather);
    console.log(JSON.stringify({ answer, calls }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.message ?? JSON.stringify(error), calls }));
  }
}
