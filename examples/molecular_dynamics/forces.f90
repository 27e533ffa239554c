! Prints the energy of three atoms, and the forces on them, under the potential that potential.py writes.
module potential_library
    use, intrinsic :: iso_c_binding
    implicit none

    ! From libpotential.h.
    integer(c_int32_t), parameter :: ts_kind_tensor = 5, ts_int64 = 8, ts_float64 = 12

    type, bind(c) :: ts_value
        integer(c_int32_t) :: kind = 0, dtype = 0
        integer(c_int64_t) :: length = 0
        type(c_ptr) :: sizes = c_null_ptr, data = c_null_ptr
        integer(c_int64_t) :: integer = 0
        real(c_double) :: real = 0
        type(c_ptr) :: text = c_null_ptr, keys = c_null_ptr, items = c_null_ptr
    end type

    interface
        integer(c_int) function potential_create(model) bind(c)
            import
            type(c_ptr), intent(out) :: model
        end function

        integer(c_int) function potential_call(model, method, arguments, count, answer) bind(c)
            import
            type(c_ptr), value :: model
            character(kind=c_char), intent(in) :: method(*)
            type(ts_value), intent(in) :: arguments(*)
            integer(c_int64_t), value :: count
            type(c_ptr), intent(out) :: answer
        end function

        subroutine potential_release(answer) bind(c)
            import
            type(c_ptr), value :: answer
        end subroutine

        subroutine potential_destroy(model) bind(c)
            import
            type(c_ptr), value :: model
        end subroutine

        type(c_ptr) function potential_last_error() bind(c)
            import
        end function

        integer(c_size_t) function strlen(text) bind(c)
            import
            type(c_ptr), value :: text
        end function
    end interface

contains

    subroutine check(code)
        integer(c_int), intent(in) :: code
        character(kind=c_char), pointer :: message(:)
        if (code == 0) return
        call c_f_pointer(potential_last_error(), message, [strlen(potential_last_error())])
        print *, message
        error stop
    end subroutine

    ! Fortran's first index runs fastest and C's last, so positions(3, n) is a tensor of n rows. Atoms count from 0.
    subroutine evaluate(model, positions, pairs, energy, forces)
        type(c_ptr), intent(in) :: model
        real(c_double), intent(in), target, contiguous :: positions(:, :)
        integer(c_int64_t), intent(in), target, contiguous :: pairs(:, :)
        real(c_double), intent(out) :: energy, forces(:, :)
        integer(c_int64_t), target :: position_sizes(2), pair_sizes(2)
        type(ts_value) :: arguments(2)
        type(ts_value), pointer :: tuple, items(:)
        real(c_double), pointer :: number, matrix(:, :)
        type(c_ptr) :: answer

        position_sizes = [size(positions, 2), size(positions, 1)]
        pair_sizes = [size(pairs, 2), size(pairs, 1)]
        arguments(1) = ts_value(ts_kind_tensor, ts_float64, 2, c_loc(position_sizes), c_loc(positions))
        arguments(2) = ts_value(ts_kind_tensor, ts_int64, 2, c_loc(pair_sizes), c_loc(pairs))
        call check(potential_call(model, "forward" // c_null_char, arguments, 2_c_int64_t, answer))

        call c_f_pointer(answer, tuple)
        call c_f_pointer(tuple%items, items, [tuple%length])
        call c_f_pointer(items(1)%data, number)
        call c_f_pointer(items(2)%data, matrix, shape(positions))
        energy = number
        forces = matrix
        call potential_release(answer)
    end subroutine
end module

program three_atoms
    use potential_library
    implicit none
    real(c_double) :: positions(3, 3), energy, forces(3, 3)
    integer(c_int64_t) :: pairs(2, 3)
    type(c_ptr) :: model

    positions = reshape([0, 0, 0, 12, 0, 0, 3, 11, 2] / 10.0_c_double, [3, 3])
    pairs = reshape([0, 1, 0, 2, 1, 2], [2, 3])
    call check(potential_create(model))
    call evaluate(model, positions, pairs, energy, forces)
    print "(3f14.9)", energy
    print "(3f14.9)", forces
    call potential_destroy(model)
end program
