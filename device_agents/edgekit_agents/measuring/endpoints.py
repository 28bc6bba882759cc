"""Timing a server of OpenAI's chat completions, from this host."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import closing
from time import perf_counter
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx
from pydantic import BaseModel, Field, ValidationError

from edgekit.common.host import needs_no_proxy
from edgekit.errors import InputError
from edgekit.files.schema import Strict, changed
from edgekit.files.text import digest_of
from edgekit.runner.protocol import Loaded, Trial
from edgekit_agents.devices import Facts
from edgekit_agents.measuring.figures.results import summarize, timings_of
from edgekit_agents.measuring.measurement import Measurement, Subject
from edgekit_agents.measuring.outcomes import Outcome
from edgekit_agents.status import DeviceError

#: Takes the place of a device's name in the trials of an endpoint.
NETWORK = "endpoint"

_Messages = list[dict[str, str]]
_MAX_REPLY_BYTES = 64 << 20
_SHOWN_CHARACTERS = 400
_WORDS = "the river runs past an old mill and on to a town by the sea"
_WISH = "Write a very long story about that."
_AROUND_THE_WORDS = 45  # Tokens, with a usual chat template.
_ABSENT = ("energy_j", "energy", "max_temp_c", "throttled", "peak_rss_bytes", "load_ms", "context")


class Endpoint(Strict):
    """A server, as a campaign file names it."""

    endpoint: Annotated[str, Field(pattern=r"^https?://[\w.:\[\]-]+(/[!-~]*)?$")]
    model: str = "default"
    key_env: str | None = None

    def subject(self) -> Subject:
        if self.key_env and not os.environ.get(self.key_env):
            raise InputError("key_env must name an environment variable that holds the key")
        url = self.endpoint.rstrip("/").removesuffix("/chat/completions")
        digest = digest_of(f"{url} {self.model}")
        command = [url, self.model, self.key_env or ""]
        return Subject(kind="endpoint", is_text=True, sha256=digest, command=command)


class _Delta(BaseModel):
    content: str | None = None
    reasoning_content: str | None = None


class _Choice(BaseModel):
    delta: _Delta = _Delta()


class _Usage(BaseModel):
    prompt_tokens: int = Field(ge=1)
    completion_tokens: int = Field(ge=0)


class Chunk(BaseModel):
    choices: list[_Choice] = []
    usage: _Usage | None = None
    error: Any = None


def parse_stream(lines: Iterable[str]) -> Iterator[Chunk]:
    for line in lines:
        field, _, data = line.strip().partition(":")
        if field == "data" and data.strip() != "[DONE]":
            try:
                chunk = Chunk.model_validate_json(data)
            except ValidationError as error:
                raise DeviceError("failed", f"The endpoint sent {data[:80]!r}.") from error
            if chunk.error:
                raise DeviceError("failed", f"The endpoint failed: {str(chunk.error)[:300]}")
            yield chunk


def _lines(response: httpx.Response) -> Iterator[str]:
    """Yields the lines of a response, which only a newline ends.

    ``iter_lines`` also cuts at characters that a reply may hold.
    """
    rest = ""
    for text in response.iter_text():
        *whole, rest = (rest + text).split("\n")
        yield from whole
        if response.num_bytes_downloaded > _MAX_REPLY_BYTES:
            raise DeviceError("failed", f"The reply has more than {_MAX_REPLY_BYTES >> 20} MiB.")
    yield rest


class EndpointStation:
    def __init__(self) -> None:
        self._limit_keys: dict[str, str] = {}

    def present_facts(self) -> None:
        """A server tells nothing of itself."""

    def run(self, measurement: Measurement) -> Outcome:
        workload, (url, model, _) = measurement.workload, measurement.subject.command
        try:
            # The client follows no redirect, which the key would go along with.
            direct = needs_no_proxy(urlsplit(url).hostname or "")
            timeout_s = measurement.conditions.timeout_s
            with httpx.Client(timeout=timeout_s, trust_env=not direct) as client:
                count = workload.warmup + workload.runs
                runs = [list(self._run(client, measurement, number)) for number in range(count)]
        except DeviceError as error:
            return Outcome(error.status, str(error))
        except httpx.LocalProtocolError:  # The error's message would show the header.
            return Outcome("failed", f"The key for {url} holds characters that HTTP cannot send.")
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            return Outcome("failed", f"{url} did not answer: {error}.")
        trials = [trial for run in runs[workload.warmup :] for trial in run]
        loaded = Loaded(target=NETWORK, quant="", cpu="", threads=0, load_s=None)
        result = summarize(measurement.name, url, workload, timings_of([loaded, *trials]))
        result.launch, result.facts = "network", Facts(identity=url, system=url, model=model)
        result.unmeasured |= dict.fromkeys(_ABSENT, "an endpoint does not tell it")
        if workload.kind == "conversation":
            result.prefill_tokens_per_s = None
            result.unmeasured["prefill_tokens_per_s"] = "an endpoint may reuse any of the history"
        else:
            result.prompt_tokens = result.decode_depth = trials[0].prompt_tokens
            result.new_tokens = min(trial.new_tokens for trial in trials)
            counts = f"{result.prompt_tokens} prompt tokens and {result.new_tokens} new ones"
            result.flags.append(f"it counted {counts}, and its times include the network")
        return Outcome("ok", result=result)

    def release(self, run_id: str) -> None:
        """Nothing stays on a server."""

    def close(self) -> None:
        """Each measurement closes its own connection."""

    def _run(self, client: httpx.Client, measurement: Measurement, number: int) -> Iterator[Trial]:
        workload = measurement.workload
        count = max(workload.prompt_tokens - _AROUND_THE_WORDS, 0)
        words = " ".join((_WORDS.split() * count)[:count])
        # A new start, or the server would find the prompt in its cache.
        fixed = [[f"{secrets.token_hex(3)} {words}. {_WISH}"]]
        for turns in workload.conversations or fixed:
            messages: _Messages = []
            for turn in turns:
                messages.append({"role": "user", "content": turn})
                yield changed(self._turn(client, measurement, messages), repeat=number)

    def _turn(self, client: httpx.Client, measurement: Measurement, messages: _Messages) -> Trial:
        text, usage, times_s = "", None, []
        start_s, response = self._ask(client, measurement, messages)
        with closing(response):
            for chunk in parse_stream(_lines(response)):
                usage = chunk.usage or usage
                for delta in (choice.delta for choice in chunk.choices):
                    text += delta.content or ""
                    if delta.content or delta.reasoning_content:
                        times_s.append(perf_counter())
                if perf_counter() - start_s > measurement.conditions.timeout_s:
                    raise DeviceError("hang", "The reply took longer than the timeout.")
        if not (usage and times_s):
            raise DeviceError("failed", "The endpoint streamed no text, or no `usage` after it.")
        if len(times_s) == 1 and usage.completion_tokens > 4:
            raise DeviceError(
                "failed", "The endpoint sent its reply in one piece, so it has no pace."
            )
        messages.append({"role": "assistant", "content": text})
        return Trial(
            warmup=False,
            prompt_tokens=usage.prompt_tokens,
            new_tokens=usage.completion_tokens if len(times_s) > 1 else 1,
            start_s=start_s,
            first_token_s=times_s[0],
            end_s=times_s[-1],
        )

    def _ask(
        self, client: httpx.Client, measurement: Measurement, messages: _Messages
    ) -> tuple[float, httpx.Response]:
        url, model, key_env = measurement.subject.command
        limit_key = self._limit_keys.get(measurement.subject.sha256, "max_tokens")
        body = {"model": model, "messages": messages, limit_key: measurement.workload.new_tokens}
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        key = os.environ.get(key_env, "").strip()
        headers = {"Accept-Encoding": "identity"}  # Compression would hold tokens back.
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        route = f"{url}/chat/completions"
        request = client.build_request("POST", route, json=body, headers=headers)
        start_s = perf_counter()
        if (response := client.send(request, stream=True)).is_success:
            return start_s, response
        with closing(response):
            said = " ".join(next(response.iter_text(8 * _SHOWN_CHARACTERS), "").split())
        if limit_key == "max_tokens" and "max_completion_tokens" in said:
            self._limit_keys[measurement.subject.sha256] = "max_completion_tokens"
            return self._ask(client, measurement, messages)
        said = (said.replace(key, "KEY") if key else said)[:_SHOWN_CHARACTERS]
        raise DeviceError("failed", f"{url} answered {response.status_code}: {said}")
