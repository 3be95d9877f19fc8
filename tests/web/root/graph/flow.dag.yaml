inputs:
  question: { type: string, is_chat_input: true }
  chat_history: { type: list, default: [] }
outputs:
  answer: { type: string, reference: "${hear.output}", is_chat_output: true }
nodes:
  - name: hear
    type: python
    source: { type: code, path: hear.py }
    inputs: { text: "${inputs.question}" }
  - name: never
    type: python
    source: { type: code, path: hear.py }
    inputs: { text: "${hear.output}" }
    activate: { when: "${inputs.question}", is: "never" }
