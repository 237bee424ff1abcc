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

# Each module is built once for every suffix that it lists, and for every instruction set.
plain = {'': []}
precisions = {'_single': ['-DSINGLE_PRECISION'], '_double': []}
scalars = {'_real': [], '_complex': ['-DCOMPLEX_SCALARS']}
modules = {
  'seams': {'per_instruction_set': false, 'suffixes': plain, 'flags': []},
  'cpu': {'per_instruction_set': false, 'suffixes': plain, 'flags': []},
  'formulas': {'per_instruction_set': true, 'suffixes': plain, 'flags': []},
  'messages': {'per_instruction_set': true, 'suffixes': plain, 'flags': reordering},
  'factors': {'per_instruction_set': true, 'suffixes': plain, 'flags': reordering},
  'products': {'per_instruction_set': true, 'suffixes': precisions, 'flags': []},
  'pursuit': {'per_instruction_set': true, 'suffixes': precisions, 'flags': reordering},
  'sampler': {'per_instruction_set': true, 'suffixes': scalars, 'flags': []},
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
    foreach suffix, suffix_flags : module['suffixes']
      foreach set : get_option('instruction_sets')
        if set in instruction_sets
          variant = name + suffix + '_' + set
          entry_point = '-DPyInit_@0@=PyInit_@1@'.format(name, variant)
          variants += {variant: suffix_flags + instruction_sets[set] + [entry_point]}
        endif
      endforeach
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
