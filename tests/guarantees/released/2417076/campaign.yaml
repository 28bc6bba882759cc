models: {text: text, detector: detector}
devices: {here: local}
workloads:
  reply: {kind: fixed, prompt_tokens: 8, new_tokens: 4, runs: 2}
  frames: {kind: latency, inferences: 3, runs: 2}
repeats: 3
