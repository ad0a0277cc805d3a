name: coreml
