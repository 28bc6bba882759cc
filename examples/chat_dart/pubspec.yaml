name: chat
publish_to: none

environment:
  sdk: ^3.8.0

dependencies:
  edgekit:
    path: ../../bindings/dart
