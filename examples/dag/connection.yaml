name: model
type: open_ai
base_url: ${env:OPENAI_BASE_URL}
api_key: ${env:OPENAI_API_KEY}
model: ${env:OPENAI_MODEL}
