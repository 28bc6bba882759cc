"""Apps on each vendor's runner, which hold a conversation without any edgekit code.

    python stock_apps.py TARGET BUNDLE NEW_TOKENS QUESTION...

It prints the greedy replies as JSON. ExecuTorch's runner has no chat template, so its questions
are whole prompts.
"""

import json
import os
import sys


def litert(folder, new_tokens, questions):
    import litert_lm

    engine = litert_lm.Engine(f"{folder}/model.litertlm", cache_dir=":nocache")
    greedy = litert_lm.SamplerConfig(top_k=1)
    chat = engine.create_conversation(sampler_config=greedy, max_output_tokens=new_tokens)
    for question in questions:
        yield "".join(part["text"] for part in chat.send_message(question).get("content") or [])


def executorch(folder, new_tokens, questions):
    import executorch.extension.pybindings.portable_lib  # The kernels register with this.
    import executorch.kernels.quantized  # noqa: F401
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
    from executorch.extension.llm.runner import GenerationConfig, TextLLMRunner

    runner = TextLLMRunner(f"{folder}/model.pte", f"{folder}/tokenizer.json")
    config = GenerationConfig(echo=False, temperature=0, max_new_tokens=new_tokens)
    for prompt in questions:
        runner.reset()
        runner.generate(prompt, config, (pieces := []).append)
        yield "".join(pieces)


def with_history(questions, answer):
    messages = []
    for question in questions:
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": answer(messages)})
        yield messages[-1]["content"]


def onnx(folder, new_tokens, questions):
    import onnxruntime_genai as genai

    model = genai.Model(folder)
    tokenizer = genai.Tokenizer(model)

    def answer(messages):
        ids = tokenizer.encode(tokenizer.apply_chat_template(json.dumps(messages)))
        (options := genai.GeneratorParams(model)).set_search_options(
            max_length=len(ids) + new_tokens
        )
        (generator := genai.Generator(model, options)).append_tokens(ids)
        while not generator.is_done():
            generator.generate_next_token()
        return tokenizer.decode(generator.get_sequence(0)[len(ids) :])

    return with_history(questions, answer)


def gguf(folder, new_tokens, questions):
    from llama_cpp import Llama

    model = Llama(f"{folder}/model.gguf", verbose=False)

    def answer(messages):
        made = model.create_chat_completion(messages, temperature=0, max_tokens=new_tokens)
        return made["choices"][0]["message"]["content"]

    return with_history(questions, answer)


def mlx(folder, new_tokens, questions):
    import mlx_lm

    model, tokenizer = mlx_lm.load(folder)

    def answer(messages):
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        return mlx_lm.generate(model, tokenizer, ids, max_tokens=new_tokens)

    return with_history(questions, answer)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["edgekit"] = None
    target, folder, new_tokens, *questions = sys.argv[1:]
    print(f"\n{json.dumps(list(globals()[target](folder, int(new_tokens), questions)))}")
