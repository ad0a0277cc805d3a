name: dml
