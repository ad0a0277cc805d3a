name: migraphx
