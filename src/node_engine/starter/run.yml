flow: measure
data: data.jsonl
column_mapping:
  text: ${data.text}
