include: ../../bindings/dart/analysis_options.yaml
