# Language models. Sizes are in millions of parameters.
- name: smollm2-135m
  hub_id: HuggingFaceTB/SmolLM2-135M-Instruct
  architecture: llama
  million_parameters: 135
  license: apache-2.0
- name: smollm2-360m
  hub_id: HuggingFaceTB/SmolLM2-360M-Instruct
  architecture: llama
  million_parameters: 362
  license: apache-2.0
- name: smollm2-1.7b
  hub_id: HuggingFaceTB/SmolLM2-1.7B-Instruct
  architecture: llama
  million_parameters: 1711
  license: apache-2.0
  draft: smollm2-135m
- name: tinyllama-1.1b
  hub_id: TinyLlama/TinyLlama-1.1B-Chat-v1.0
  architecture: llama
  million_parameters: 1100
  license: apache-2.0
- name: llama3.2-1b
  hub_id: meta-llama/Llama-3.2-1B-Instruct
  architecture: llama
  million_parameters: 1236
  license: llama3.2
  gated: true
- name: llama3.2-3b
  hub_id: meta-llama/Llama-3.2-3B-Instruct
  architecture: llama
  million_parameters: 3213
  license: llama3.2
  gated: true
  draft: llama3.2-1b
- name: mistral-7b
  hub_id: mistralai/Mistral-7B-Instruct-v0.3
  architecture: mistral
  million_parameters: 7248
  license: apache-2.0
- name: ministral-8b
  hub_id: mistralai/Ministral-8B-Instruct-2410
  architecture: ministral
  million_parameters: 8020
  license: mrl
- name: ministral3-3b
  hub_id: mistralai/Ministral-3-3B-Instruct-2512-BF16
  architecture: ministral3
  million_parameters: 3429
  license: apache-2.0
- name: qwen2.5-0.5b
  hub_id: Qwen/Qwen2.5-0.5B-Instruct
  architecture: qwen2
  million_parameters: 494
  license: apache-2.0
- name: qwen2.5-1.5b
  hub_id: Qwen/Qwen2.5-1.5B-Instruct
  architecture: qwen2
  million_parameters: 1544
  license: apache-2.0
  draft: qwen2.5-0.5b
- name: qwen3-0.6b
  hub_id: Qwen/Qwen3-0.6B
  architecture: qwen3
  million_parameters: 596
  license: apache-2.0
- name: qwen3-1.7b
  hub_id: Qwen/Qwen3-1.7B
  architecture: qwen3
  million_parameters: 1721
  license: apache-2.0
  draft: qwen3-0.6b
- name: qwen3.5-0.8b
  hub_id: Qwen/Qwen3.5-0.8B
  architecture: qwen3_5_text
  million_parameters: 752
  license: apache-2.0
- name: gemma2-2b
  hub_id: google/gemma-2-2b-it
  architecture: gemma2
  million_parameters: 2614
  license: gemma
  gated: true
- name: gemma3-270m
  hub_id: google/gemma-3-270m-it
  architecture: gemma3_text
  million_parameters: 268
  license: gemma
  gated: true
- name: gemma3-1b
  hub_id: google/gemma-3-1b-it
  architecture: gemma3_text
  million_parameters: 1000
  license: gemma
  gated: true
  draft: gemma3-270m
- name: gemma4-e2b
  hub_id: google/gemma-4-E2B-it
  architecture: gemma4_text
  million_parameters: 4629
  license: apache-2.0
- name: phi3-mini
  hub_id: microsoft/Phi-3-mini-4k-instruct
  architecture: phi3
  million_parameters: 3821
  license: mit
- name: phi3.5-mini
  hub_id: microsoft/Phi-3.5-mini-instruct
  architecture: phi3
  million_parameters: 3821
  license: mit
- name: smollm3-3b
  hub_id: HuggingFaceTB/SmolLM3-3B
  architecture: smollm3
  million_parameters: 3075
  license: apache-2.0
- name: lfm2-350m
  hub_id: LiquidAI/LFM2-350M
  architecture: lfm2
  million_parameters: 354
  license: lfm1.0
- name: lfm2-8b-a1b
  hub_id: LiquidAI/LFM2-8B-A1B
  architecture: lfm2_moe
  million_parameters: 8340
  license: lfm1.0
- name: bitnet-2b
  hub_id: microsoft/bitnet-b1.58-2B-4T
  architecture: bitnet
  million_parameters: 2413
  license: mit
- name: granite3.3-2b
  hub_id: ibm-granite/granite-3.3-2b-instruct
  architecture: granite
  million_parameters: 2534
  license: apache-2.0
- name: granite4-h-350m
  hub_id: ibm-granite/granite-4.0-h-350m
  architecture: granitemoehybrid
  million_parameters: 340
  license: apache-2.0
- name: granite4-h-tiny
  hub_id: ibm-granite/granite-4.0-h-tiny
  architecture: granitemoehybrid
  million_parameters: 6939
  license: apache-2.0
- name: falcon-h1-0.5b
  hub_id: tiiuae/Falcon-H1-0.5B-Instruct
  architecture: falcon_h1
  million_parameters: 521
  license: falcon-llm-license
- name: mamba2-130m
  hub_id: AntonV/mamba2-130m-hf
  architecture: mamba2
  million_parameters: 129
  license: mit
- name: smolvlm-256m
  hub_id: HuggingFaceTB/SmolVLM-256M-Instruct
  architecture: idefics3
  million_parameters: 256
  license: apache-2.0
- name: smolvlm-500m
  hub_id: HuggingFaceTB/SmolVLM-500M-Instruct
  architecture: idefics3
  million_parameters: 507
  license: apache-2.0
- name: smolvlm2-256m
  hub_id: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  architecture: smolvlm
  million_parameters: 256
  license: apache-2.0
