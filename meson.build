project(
  'ampcore',
  'c', 'cython',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

install_subdir('ampcore', install_dir: py.get_install_dir(), install_tag: 'python-runtime')
subdir('src')
