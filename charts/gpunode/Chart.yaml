apiVersion: v2
name: gpunode
description: Runs `gpunode watch` on each GPU Node, which publishes a Node condition, events and metrics
type: application
version: 0.1.0
appVersion: "0.1.0"
