- Direction: ingress
  Ethertype: IPv4
  ID: 07f7d734-6085-4160-8255-86355362b748
  IP Protocol: tcp
  IP Range: 192.0.2.77/24
  Port Range: 8000:8080
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 0ee8aa46-9ade-4f9c-aabb-f70f5ae557e5
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: type=3:code=4
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv6
  ID: 18a59c4f-cea8-4e17-a942-2f348efbee44
  IP Protocol: tcp
  IP Range: ::/0
  Port Range: 443:443
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 1d0dea2d-ef0e-42ca-95f4-dfb0978fb16a
  IP Protocol: tcp
  IP Range: 0.0.0.0/0
  Port Range: '22:22'
  Remote Address Group: 5fc2c637-1b57-487f-af04-b1812e9f2027
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: egress
  Ethertype: IPv4
  ID: 1ef733e2-a4d9-4490-b7d8-7055a2ebf18c
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: egress
  Ethertype: IPv6
  ID: 2a7e8b2d-10e9-49c2-8552-b90158f1aff7
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: b4a64506-c811-4653-abc6-a948b7cf3e49
- Direction: ingress
  Ethertype: IPv4
  ID: 31d09e47-5f16-4f15-a147-0fd29ea1df73
  IP Protocol: '112'
  IP Range: 10.1.0.0/16
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 3b9e4385-10df-429c-8052-22ad6e6689e5
  IP Protocol: tcp
  IP Range: 0.0.0.0/0
  Port Range: 5432:5432
  Remote Address Group: null
  Remote Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
  Security Group: b4a64506-c811-4653-abc6-a948b7cf3e49
- Direction: egress
  Ethertype: IPv4
  ID: 3d0e7589-e8f9-44e0-aa2a-9255d3d9e861
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: b4a64506-c811-4653-abc6-a948b7cf3e49
- Direction: ingress
  Ethertype: IPv4
  ID: 404117cc-8c9e-4525-967c-18c7956b2871
  IP Protocol: tcp
  IP Range: 0.0.0.0/0
  Port Range: 443:443
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv6
  ID: 4a8f65da-46a8-4832-b281-71c757ad4d28
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: 76036d56-629d-4af6-9220-0014a5a9d17d
  Security Group: 76036d56-629d-4af6-9220-0014a5a9d17d
- Direction: egress
  Ethertype: IPv6
  ID: 4f97d7ff-3501-4da2-b7cf-acd9d11c294f
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 76036d56-629d-4af6-9220-0014a5a9d17d
- Direction: egress
  Ethertype: IPv4
  ID: 5957fc56-5f4e-43d8-aab4-08715c3d9a9b
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 76036d56-629d-4af6-9220-0014a5a9d17d
- Direction: ingress
  Ethertype: IPv4
  ID: 6aa0a276-69dc-43ce-a13b-d4aef05b2a2b
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: :code=1
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 70c4e3b0-0b27-4668-a00c-dc532494199a
  IP Protocol: icmp
  IP Range: 10.1.0.0/16
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 729e6ddc-8f95-485a-8b8d-30295ef27b10
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 820d62c0-42a2-4955-904e-e100c86be25c
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: type=11
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: 91108ff2-14d4-4010-a4fb-d2c4713147e1
  IP Protocol: icmp
  IP Range: 0.0.0.0/0
  Port Range: type=8
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: egress
  Ethertype: IPv6
  ID: a43aeaf8-c125-4ea3-931e-4e50e3ddcd15
  IP Protocol: null
  IP Range: ::/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
- Direction: ingress
  Ethertype: IPv4
  ID: a7eed4d3-8800-4374-84d6-2fe818337e86
  IP Protocol: null
  IP Range: 0.0.0.0/0
  Port Range: ''
  Remote Address Group: null
  Remote Security Group: 76036d56-629d-4af6-9220-0014a5a9d17d
  Security Group: 76036d56-629d-4af6-9220-0014a5a9d17d
- Direction: ingress
  Ethertype: IPv6
  ID: b42f38f8-34ae-4569-9b75-5612b8de8bb4
  IP Protocol: ipv6-icmp
  IP Range: ::/0
  Port Range: type=128
  Remote Address Group: null
  Remote Security Group: null
  Security Group: 41000b28-8f37-4549-ad5d-31f7e232b2f2
