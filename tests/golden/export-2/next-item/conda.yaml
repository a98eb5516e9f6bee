channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=26.3.1
- pip:
  - chardet==7.8.0
  - mlflow==3.19.0
  - numpy==2.4.6
  - pandas==3.1.2
  - platformdirs==4.16.0
  - pyarrow==26.0.1
  - pydantic==2.14.4
  - rich==15.0.0
  - safetensors==0.8.0
  - scipy==1.17.1
  - torch==2.13.0
  - tzdata==2026.6
  - xopen==2.1.0
name: mlflow-env
