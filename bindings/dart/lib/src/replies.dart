import 'dart:async';

import 'messages.dart';

/// Why a reply ended.
enum FinishReason { stop, toolCalls, length, cancelled }

/// What the model itself gave at one place, before any penalty, grammar or temperature.
final class LogProbs {
  LogProbs.fromJson(Json json)
    : chosen = _logProb(json['chosen']),
      top = {
        for (final [token, value] in (json['top'] as List).cast<List<Object?>>())
          token as int: _logProb(value),
      };

  final double chosen;

  /// By token id, the likeliest first.
  final Map<int, double> top;

  /// JSON has no infinity, so a token that cannot come has null.
  static double _logProb(Object? value) => (value as num?)?.toDouble() ?? double.negativeInfinity;
}

/// A whole reply.
final class Reply {
  Reply.fromJson(Json json, this.warnings)
    : text = json['text'] as String,
      reasoning = json['reasoning'] as String,
      tokenIds = List.from(json['token_ids'] as List),
      promptTokenIds = List.from(json['prompt_token_ids'] as List),
      finishReason = json['finish_reason'] == 'tool_calls'
          ? FinishReason.toolCalls
          : FinishReason.values.byName(json['finish_reason'] as String),
      toolCalls = [
        for (final call in (json['tool_calls'] as List).cast<Json>())
          ToolCall(call['id'] as String, call['name'] as String, call['arguments'] as Json),
      ],
      logprobs = [...(json['logprobs'] as List).cast<Json>().map(LogProbs.fromJson)],
      cachedTokens = json['cached_tokens'] as int,
      evictedTokens = json['evicted_tokens'] as int,
      fault = json['fault'] as String,
      message = Message.fromJson(json['message'] as Json);

  /// The answer, without the reasoning before it.
  final String text;
  final String reasoning;

  /// What the model produced, without the stop id.
  final List<int> tokenIds;
  final List<int> promptTokenIds;
  final FinishReason finishReason;
  final List<ToolCall> toolCalls;

  /// With `logprobs`, those of each token.
  final List<LogProbs> logprobs;

  /// The tokens at the prompt's start that were not computed, and those that were evicted.
  final int cachedTokens, evictedTokens;

  /// Empty, or why a reply that the model ended fails its schema. It then says `length`.
  final String fault;

  /// The reply as a message, to go on with the conversation.
  final Message message;

  /// Sentences for a person, such as that the model has no chat template.
  final List<String> warnings;
}

/// The pieces of a reply's text, as they come. Cancelling the subscription stops the reply.
final class ReplyStream extends StreamView<String> {
  ReplyStream(super.pieces, this.reply, this.stop);

  /// The whole reply, also of one that was stopped.
  final Future<Reply> reply;

  /// Makes the reply end as cancelled, with what it has.
  final void Function() stop;
}
