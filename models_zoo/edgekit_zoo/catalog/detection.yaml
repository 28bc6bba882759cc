# Detectors. Without a hub_id, the weights are the library's own, and MobileDet has none.
- name: detr-resnet-50
  hub_id: facebook/detr-resnet-50
  architecture: detr
  million_parameters: 41.6
  license: apache-2.0
- name: ssdlite-mobilenetv3
  architecture: torchvision/ssdlite320_mobilenet_v3_large
  million_parameters: 3.4
  license: bsd-3-clause
- name: mobiledet-edgetpu
  architecture: edgekit/mobiledet_edgetpu
  million_parameters: 4.2
  license: apache-2.0
