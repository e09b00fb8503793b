"""`tfemu inspect`: what is in a model."""

from tfemu.cli import options, terminal

EXAMPLES = options.examples(
    "tfemu inspect model.tflite", "tfemu inspect model.tflite --json", "tfemu inspect app.apk"
)


def inspect(model: options.ModelPath, json: options.Json = False) -> None:
    """Show a model's inputs, outputs, signatures, operators and metadata, and list the models in a bundle."""
    from tfemu.analysis.contents import list_contents
    from tfemu.analysis.summary import summarize
    from tfemu.cli.views.contents import print_contents
    from tfemu.cli.views.summary import print_summary
    from tfemu.parsers.containers.origin import SeveralModels
    from tfemu.parsers.reader import read_model

    try:
        summary = summarize(read_model(model))
    except SeveralModels:
        summary = None
    contents = list_contents(model)
    if json:
        terminal.print_json((summary or {"schema": 1}) | {"container": contents})
        return
    if summary:
        print_summary(summary, model.name)
    if contents:
        print_contents(contents, model.name)
