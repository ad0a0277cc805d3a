name: qnn
