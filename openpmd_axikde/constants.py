"""Physical constants in SI (CODATA 2022), as in `scipy.constants`.

Importing any part of SciPy takes longer than `axikde info` needs for all else.
"""

c = 299792458.0
e = 1.602176634e-19
epsilon_0 = 8.8541878188e-12
m_e = 9.1093837139e-31
m_n = 1.67492750056e-27
m_p = 1.67262192595e-27
m_u = 1.66053906892e-27
