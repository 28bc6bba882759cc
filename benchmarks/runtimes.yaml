# Every runtime that runs on a CPU, on the bundles that benchmarks/targets.py makes:
#   python -m benchmarks.targets --target cpu --target litert --target executorch --target gguf --target mlx
#   edgekit campaign benchmarks/runtimes.yaml && edgekit report results/runtimes
name: Runtimes on one CPU

models:
  mobilenetv3-small cpu f32: ../bundles/targets/mobilenetv3-small-cpu-f32
  mobilenetv3-small cpu w8a8: ../bundles/targets/mobilenetv3-small-cpu-w8a8
  mobilenetv3-small litert f32: ../bundles/targets/mobilenetv3-small-litert-f32
  mobilenetv3-small litert w8a8: ../bundles/targets/mobilenetv3-small-litert-w8a8
  mobilenetv3-small executorch f32: ../bundles/targets/mobilenetv3-small-executorch-f32
  mobilenetv3-small executorch w8a8: ../bundles/targets/mobilenetv3-small-executorch-w8a8
  mobilenetv3-large cpu f32: ../bundles/targets/mobilenetv3-large-cpu-f32
  mobilenetv3-large cpu w8a8: ../bundles/targets/mobilenetv3-large-cpu-w8a8
  mobilenetv3-large litert f32: ../bundles/targets/mobilenetv3-large-litert-f32
  mobilenetv3-large litert w8a8: ../bundles/targets/mobilenetv3-large-litert-w8a8
  mobilenetv3-large executorch f32: ../bundles/targets/mobilenetv3-large-executorch-f32
  mobilenetv3-large executorch w8a8: ../bundles/targets/mobilenetv3-large-executorch-w8a8
  efficientvit-m0 cpu f32: ../bundles/targets/efficientvit-m0-cpu-f32
  efficientvit-m0 cpu w8a8: ../bundles/targets/efficientvit-m0-cpu-w8a8
  efficientvit-m0 litert f32: ../bundles/targets/efficientvit-m0-litert-f32
  efficientvit-m0 litert w8a8: ../bundles/targets/efficientvit-m0-litert-w8a8
  efficientvit-m0 executorch f32: ../bundles/targets/efficientvit-m0-executorch-f32
  efficientvit-m0 executorch w8a8: ../bundles/targets/efficientvit-m0-executorch-w8a8
  smollm2-135m cpu w4: ../bundles/targets/smollm2-135m-cpu-w4
  smollm2-135m litert w4: ../bundles/targets/smollm2-135m-litert-w4
  smollm2-135m executorch w4: ../bundles/targets/smollm2-135m-executorch-w4
  smollm2-135m gguf w4: ../bundles/targets/smollm2-135m-gguf-w4
  smollm2-135m mlx w4: ../bundles/targets/smollm2-135m-mlx-w4

devices:
  here: local

workloads:
  picture: {kind: latency, inferences: 40, runs: 3}
  # Short, as MLX takes about a second a token on a CPU.
  reply: {kind: fixed, prompt_tokens: 16, new_tokens: 16, runs: 1}

settings:
  threads: [2]

repeats: 3
