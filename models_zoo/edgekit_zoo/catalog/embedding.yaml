- name: minilm-l6
  hub_id: sentence-transformers/all-MiniLM-L6-v2
  architecture: bert
  million_parameters: 22.7
  license: apache-2.0
- name: minilm-l12-multilingual
  hub_id: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  architecture: bert
  million_parameters: 118
  license: apache-2.0
- name: e5-small
  hub_id: intfloat/e5-small-v2
  architecture: bert
  million_parameters: 33.4
  license: mit
