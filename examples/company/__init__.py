"""A company's gateway, as we would deploy it. `scripts/gateway` tries it on loopback.

    COMPANY_FOLDER=/srv/gateway SVIR_MODEL=qwen3 uvicorn examples.company.app:app --workers 4

Start reading at `policy.py`, which has the layers. docs/operating.md lists the settings.
"""
