# For GitHub Actions, as .github/workflows/models.yml. It fails only on what is worse than the baseline.
# Copy zoo.yaml too, and list your own models in it. To make or move the baseline:
#     onnxfit analyze -c examples/zoo.yaml --no-information --output examples/baseline.json
# Set the repository variable ONNXFIT to where pip finds onnxfit: git+URL@COMMIT, or the URL or path of a wheel.
name: models
on: [pull_request]
jobs:
  onnxfit:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "${ONNXFIT:?set this repository variable to the git URL of onnxfit}"
        env:
          ONNXFIT: ${{ vars.ONNXFIT }}
      - run: >-
          onnxfit analyze -c examples/zoo.yaml --baseline examples/baseline.json
          --junit onnxfit.xml --markdown onnxfit.md
      - if: always()
        run: cat onnxfit.md >> "$GITHUB_STEP_SUMMARY"
