# Segmenters. Without a hub_id, the weights are the library's own.
- name: lraspp-mobilenetv3
  architecture: torchvision/lraspp_mobilenet_v3_large
  million_parameters: 3.2
  license: bsd-3-clause
