name: Publish

# The tag cyclops-core-v0.2.0 publishes cyclops-core 0.2.0.
on:
  push:
    tags: ["cyclops-*-v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  publish:
    needs: test
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      contents: read
      id-token: write # Trusted publishing, so no token is stored.
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: scripts/build "$GITHUB_REF_NAME"
      - run: scripts/uv publish --trusted-publishing always
