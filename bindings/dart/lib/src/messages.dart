import 'pictures.dart';

/// A JSON object.
typedef Json = Map<String, Object?>;

/// One message of a conversation.
final class Message {
  Message.system(String content) : this.fromJson({'role': 'system', 'content': content});

  /// The pictures go before the text.
  Message.user(String content, {this.pictures = const []})
    : json = {
        'role': 'user',
        'content': pictures.isEmpty
            ? content
            : [
                for (final _ in pictures) {'type': 'image'},
                {'type': 'text', 'text': content},
              ],
      };

  /// To go on after a reply, add its `message`, which also has its reasoning and its calls.
  Message.assistant(String content) : this.fromJson({'role': 'assistant', 'content': content});

  /// The result of a call.
  Message.tool(ToolCall call, String content)
    : this.fromJson({'role': 'tool', 'tool_call_id': call.id, 'content': content});

  /// A message in OpenAI's JSON. Its parts `{"type": "image"}` stand for the pictures.
  const Message.fromJson(this.json, {this.pictures = const []});

  final Json json;
  final List<Picture> pictures;
}

/// A function that the model may call.
final class Tool {
  const Tool(this.name, {this.description, this.parameters, this.strict});

  final String name;
  final String? description;

  /// The JSON schema of its arguments.
  final Json? parameters;

  /// Refuses a schema that cannot be forced whole. Otherwise such rules are checked after the call.
  final bool? strict;

  Json toJson() => {
    'type': 'function',
    'function': {
      'name': name,
      'description': ?description,
      'parameters': ?parameters,
      'strict': ?strict,
    },
  };
}

/// A call that the model has made. Its arguments fit the tool's schema.
final class ToolCall {
  const ToolCall(this.id, this.name, this.arguments);

  final String id, name;
  final Json arguments;
}
