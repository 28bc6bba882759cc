name: edgekit
description: Runs edgekit's language and embedding bundles in Flutter and Dart apps.
version: 0.1.0
publish_to: none

environment:
  sdk: ^3.8.0
