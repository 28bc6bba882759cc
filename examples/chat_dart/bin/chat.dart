import 'dart:io';
import 'package:edgekit/edgekit.dart';

void main(List<String> arguments) async {
  const city = {'type': 'string'}, properties = {'city': city};
  const options = Options(jsonSchema: {'type': 'object', 'properties': properties});
  final model = await TextModel.open(arguments.first);
  final messages = [Message.system('Answer in JSON.'), Message.user(arguments.last)];
  await model.stream(messages, options).forEach(stdout.write);
}
