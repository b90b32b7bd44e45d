name: Action

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  diff:
    name: The demo's trace against itself
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: ./
        with:
          before: src/rooflight/_api/demo_data/small-transformer.json.gz
          after: src/rooflight/_api/demo_data/small-transformer.json.gz
          fail-above: 5
