description: Answers from a page of notes, and asks the model only when a note matches.
inputs:
  question:
    type: string
    default: When does the shop open?
outputs:
  note:
    type: string
    reference: ${look_up.output.note}
  answer:
    type: string
    reference: ${answer.output}
nodes:
- name: look_up
  type: python
  source: {type: code, path: look_up.py}
  inputs:
    question: ${inputs.question}
- name: answer
  type: llm
  source: {type: code, path: answer.jinja2}
  connection: model
  api: chat
  activate:
    when: ${look_up.output.found}
    is: true
  inputs:
    temperature: 0
    max_tokens: 40
    note: ${look_up.output.note}
    question: ${inputs.question}
- name: coverage
  type: python
  source: {type: code, path: coverage.py}
  aggregation: true
  inputs:
    found: ${look_up.output.found}
