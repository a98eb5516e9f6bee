python: 3.11.7
build_dependencies:
- pip==26.3.1
- setuptools==84.2.1
- wheel
dependencies:
- -r requirements.txt
