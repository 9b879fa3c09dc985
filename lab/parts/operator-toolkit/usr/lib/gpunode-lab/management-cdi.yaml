cdiVersion: 0.5.0
kind: management.nvidia.com/gpu
devices:
  - name: all
    containerEdits:
      deviceNodes:
        - {path: /dev/nvidia0, hostPath: @DRIVER_ROOT@/dev/nvidia0}
        - {path: /dev/nvidia1, hostPath: @DRIVER_ROOT@/dev/nvidia1}
        - {path: /dev/nvidiactl, hostPath: @DRIVER_ROOT@/dev/nvidiactl}
        - {path: /dev/nvidia-uvm, hostPath: @DRIVER_ROOT@/dev/nvidia-uvm}
