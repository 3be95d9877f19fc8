entry: chat:Chat
sample:
  inputs:
    question: What is the capital of France?
