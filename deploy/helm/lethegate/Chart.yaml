apiVersion: v2
name: lethegate
description: A vLLM server that stops a deployed language model from talking about a subject
version: 0.1.0
appVersion: 0.1.0
