# Image classifiers. Sizes are in millions of parameters.
- name: mobilenetv3-small
  hub_id: timm/mobilenetv3_small_100.lamb_in1k
  architecture: timm/mobilenetv3_small_100
  million_parameters: 2.5
  license: apache-2.0
- name: mobilenetv3-large
  hub_id: timm/mobilenetv3_large_100.ra_in1k
  architecture: timm/mobilenetv3_large_100
  million_parameters: 5.5
  license: apache-2.0
- name: efficientvit-m0
  hub_id: timm/efficientvit_m0.r224_in1k
  architecture: timm/efficientvit_m0
  million_parameters: 2.3
  license: mit
- name: efficientvit-m1
  hub_id: timm/efficientvit_m1.r224_in1k
  architecture: timm/efficientvit_m1
  million_parameters: 3.0
  license: mit
- name: efficientvit-m2
  hub_id: timm/efficientvit_m2.r224_in1k
  architecture: timm/efficientvit_m2
  million_parameters: 4.2
  license: mit
- name: efficientvit-m3
  hub_id: timm/efficientvit_m3.r224_in1k
  architecture: timm/efficientvit_m3
  million_parameters: 6.9
  license: mit
- name: efficientvit-m4
  hub_id: timm/efficientvit_m4.r224_in1k
  architecture: timm/efficientvit_m4
  million_parameters: 8.8
  license: mit
- name: efficientvit-m5
  hub_id: timm/efficientvit_m5.r224_in1k
  architecture: timm/efficientvit_m5
  million_parameters: 12.5
  license: mit
- name: efficientvit-b0
  hub_id: timm/efficientvit_b0.r224_in1k
  architecture: timm/efficientvit_b0
  million_parameters: 3.4
  license: apache-2.0
- name: efficientvit-b1
  hub_id: timm/efficientvit_b1.r224_in1k
  architecture: timm/efficientvit_b1
  million_parameters: 9.1
  license: apache-2.0
- name: shvit-s1
  hub_id: timm/shvit_s1.in1k
  architecture: timm/shvit_s1
  million_parameters: 6.3
  license: mit
- name: mnasnet
  hub_id: timm/mnasnet_100.rmsp_in1k
  architecture: timm/mnasnet_100
  million_parameters: 4.4
  license: apache-2.0
- name: mobilenetv4-small
  hub_id: timm/mobilenetv4_conv_small.e2400_r224_in1k
  architecture: timm/mobilenetv4_conv_small
  million_parameters: 3.8
  license: apache-2.0
- name: mobilenetv4-medium
  hub_id: timm/mobilenetv4_conv_medium.e500_r256_in1k
  architecture: timm/mobilenetv4_conv_medium
  million_parameters: 9.7
  license: apache-2.0
- name: lowformer-b0
  hub_id: timm/lowformer_b0.in1k
  architecture: timm/lowformer_b0
  million_parameters: 14.1
  license: apache-2.0
