# edgekit campaign examples/smollm2.yaml && edgekit report results/smollm2
name: SmolLM2-135M in three quantizations

models:
  f32: {convert: smollm2-135m, quant: f32}
  w8: {convert: smollm2-135m, quant: w8}
  w4: {convert: smollm2-135m, quant: w4}

devices:
  here: local
  # orin: ssh://me@orin.local

workloads:
  fixed: {kind: fixed, prompt_tokens: 128, new_tokens: 32, runs: 2}
  chat: {kind: conversation, file: conversations.txt, new_tokens: 24, runs: 1, warmup: 0}
  sustained: {kind: sustained, duration_s: 8, prompt_tokens: 16, new_tokens: 32}

settings:
  threads: [2]    # Each value is a row of the matrix.

repeats: 4
# energy: true    # On a device with a power sensor. It adds two minutes to each trial.
