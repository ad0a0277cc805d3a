name: nvtensorrtrtx
