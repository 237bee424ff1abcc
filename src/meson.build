cc = meson.get_compiler('c')
numpy_include = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())', check: true,
).stdout().strip()

# Never -ffast-math: it removes the NaN checks and sets flush-to-zero for the whole process.
common_flags = [
  '-isystem', numpy_include,
  '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION',
  '-DNPY_TARGET_VERSION=NPY_2_0_API_VERSION',
  '-DCYTHON_CCOMPLEX=0',
  '-DCYTHON_INLINE=inline __attribute__((always_inline))',  # constants must reach inner loops
  '-fno-math-errno', '-fno-trapping-math', '-ffp-contract=fast',
]
# Sums vectorise only if the compiler may reorder them. The formulas depend on their order.
reordering = ['-fassociative-math', '-fno-signed-zeros']

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': [
      '-mavx2', '-mfma', '-mavx512f', '-mavx512dq', '-mavx512vl', '-mavx512bw',
      '-mprefer-vector-width=512',
    ],
  }
endif

cython = [
  meson.get_compiler('cython').cmd_array(), '-3', '-M',
  '-I', meson.current_source_dir(), '-I', meson.project_source_root(),
  '-X', 'cdivision=True,wraparound=False,auto_pickle=False,freethreading_compatible=True',
  '-X', 'boundscheck=' + get_option('bounds_checks').to_string('True', 'False'),
]

modules = {
  'seams': {'per_instruction_set': false, 'flags': []},
  'cpu': {'per_instruction_set': false, 'flags': []},
  'formulas': {'per_instruction_set': true, 'flags': []},
  'messages': {'per_instruction_set': true, 'flags': reordering},
}

foreach name, module : modules
  c_source = custom_target(
    input: name + '.pyx',
    output: name + '.c',
    depfile: name + '.c.dep',
    depend_files: '../ampcore/_native/seams.pxd',
    command: [cython, '--module-name', 'ampcore._native.' + name, '@INPUT@', '-o', '@OUTPUT@'],
  )
  variants = {name: []}
  if module['per_instruction_set']
    variants = {}
    foreach set, flags : instruction_sets
      if set in get_option('instruction_sets')
        variant = name + '_' + set
        variants += {variant: flags + ['-DPyInit_@0@=PyInit_@1@'.format(name, variant)]}
      endif
    endforeach
  endif
  foreach variant, flags : variants
    py.extension_module(
      variant,
      c_source,
      c_args: common_flags + module['flags'] + flags,
      dependencies: cc.find_library('m'),
      install: true,
      subdir: 'ampcore/_native',
    )
  endforeach
endforeach
