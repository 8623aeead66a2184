- Direction: ingress
  Ethertype: IPv4
  ID: 024a3d85-eec9-486a-ba32-cf96ced6d39f
  IP Protocol: icmp
  IP Range: 10.1.0.0/16
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: 0f4cd882-1784-49bd-8764-3b026ee0c84c
  IP Protocol: '112'
  IP Range: 10.1.0.0/16
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: 0f5426ca-c2c4-44e7-ae6f-603b2f349ca1
  IP Protocol: tcp
  IP Range: 0.0.0.0/0
  Port Range: 443:443
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: 11770189-df95-44ec-b9c1-10380d96af55
  IP Protocol: tcp
  IP Range: 192.0.2.77/24
  Port Range: 8000:8080
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: 1d10f441-9ab6-4ef0-af41-d52f8faa2856
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: type=3:code=4
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: egress
  Ethertype: IPv6
  ID: 23162676-834d-4c6b-95ae-f4b1a46c20be
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 24e329de-5e9c-44d1-a01f-a8a76f6fd178
- Direction: ingress
  Ethertype: IPv4
  ID: 378aa8c7-8e6d-4bb4-a5a8-c30e96d2b80b
  IP Protocol: tcp
  IP Range: 0.0.0.0/0
  Port Range: 5432:5432
  Remote Address Group: null
  Remote Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
  Security Group: 3892ca98-b6e6-44b0-9e41-427bbb80371c
- Direction: ingress
  Ethertype: IPv4
  ID: 591d0c9a-2913-4a12-b07d-aece4846e2e9
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: 24e329de-5e9c-44d1-a01f-a8a76f6fd178
  Security Group: 24e329de-5e9c-44d1-a01f-a8a76f6fd178
- Direction: ingress
  Ethertype: IPv6
  ID: 59eba012-abca-4ceb-a2da-9578788247bd
  IP Protocol: tcp
  IP Range: ::/0
  Port Range: 443:443
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv6
  ID: 630fb247-b70f-4dd3-98a2-00bdb7447636
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: 24e329de-5e9c-44d1-a01f-a8a76f6fd178
  Security Group: 24e329de-5e9c-44d1-a01f-a8a76f6fd178
- Direction: egress
  Ethertype: IPv4
  ID: 63226083-d887-40ca-8f2a-c810e28ec2f2
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 3892ca98-b6e6-44b0-9e41-427bbb80371c
- Direction: egress
  Ethertype: IPv6
  ID: 67e89a07-0027-4f4e-ba52-455f1a9148b3
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 3892ca98-b6e6-44b0-9e41-427bbb80371c
- Direction: ingress
  Ethertype: IPv6
  ID: 72e1af59-168b-4952-92b9-d3fd84ee7596
  IP Protocol: ipv6-icmp
  IP Range: ::/0
  Port Range: type=128
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: 7576df29-e0e8-4e84-9106-a651ff7ba8b3
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: type=8
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: egress
  Ethertype: IPv6
  ID: 764c3a92-6493-4298-bc34-bff6053aebce
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: egress
  Ethertype: IPv4
  ID: 7f551183-216d-456f-8805-139eb10a33c6
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 24e329de-5e9c-44d1-a01f-a8a76f6fd178
- Direction: ingress
  Ethertype: IPv4
  ID: 8532b93e-70fa-4ef0-a55a-c7b79a16aec6
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: :code=1
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: egress
  Ethertype: IPv4
  ID: 85737e9e-f394-4b0a-b54c-8cc469ce16ff
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: ee36a3e2-b60c-41d8-b4e8-410d390e59f9
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: type=11
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: f5100766-9a6b-4d04-a141-20b987b6af1a
  IP Protocol: tcp
  IP Range: 0.0.0.0/0
  Port Range: '22:22'
  Remote Address Group: ca997109-f5ef-40cd-9b8c-1d4bb682f6eb
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
- Direction: ingress
  Ethertype: IPv4
  ID: f80e0394-2c38-417a-a40e-481b4d6bcb22
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 79aafe26-dea5-4fc0-a045-e3191567b905
