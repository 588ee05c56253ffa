<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1" allowed_cpuset="0x1" allowed_nodeset="0x1">
    <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
    <object type="PCIDev" pci_busid="0000:e0:00.0" pci_type="0207 [15b3:1017] [15b3:0001] 00"/>
    <object type="PCIDev" pci_busid="0000:e1:00.0" pci_type="0207 [15b3:1017] [15b3:0001] 00"/>
    <object type="PCIDev" pci_busid="0000:e2:00.0" pci_type="0207 [15b3:1017] [15b3:0001] 00"/>
    <object type="PCIDev" pci_busid="0000:e3:00.0" pci_type="0207 [15b3:1017] [15b3:0001] 00"/>
  </object>
</topology>
