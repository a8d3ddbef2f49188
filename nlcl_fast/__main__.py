from nlcl_fast.cli import app

app(prog_name="nlcl")
