inputs:
  chat_history:
    type: list
    is_chat_history: true
    default: []
  question:
    type: string
    is_chat_input: true
outputs:
  answer:
    type: string
    reference: ${recall.output}
    is_chat_output: true
nodes:
  - name: recall
    type: python
    source:
      type: code
      path: recall.py
    inputs:
      question: ${inputs.question}
      history: ${inputs.chat_history}
