// `python docs/generate.py` writes this file from frontend/standins/prelude.py.
builtin.module {
  module.func @reduce (%function: !prim.any, %iterable: !prim.any, %initial: !prim.any) -> !prim.any parameters ["function", "iterable", "*initial"] {
    %items = prim.iter(%iterable) : !prim.any
    %total = prim.if(%initial) : !prim.any {
      %0 = prim.constant 0 : !prim.int
      %total_1 = prim.getitem(%initial, %0) : !prim.any
      prim.yield(%total_1)
    } else {
      %1 = prim.iter(%items) : !prim.any
      %total_2, %2 = prim.loop() : !prim.any, !prim.bool {
        %3 = prim.has_next(%1) : !prim.bool
        prim.if(%3) {
          prim.yield()
        } else {
          %4 = prim.constant undefined : !prim.any
          %5 = prim.constant true : !prim.bool
          prim.break(%4, %5)
        }
        %first = prim.advance(%1) : !prim.any
        %6 = prim.constant false : !prim.bool
        prim.break(%first, %6)
      }
      prim.if(%2) {
        %7 = prim.constant builtin<"TypeError"> : !prim.function
        %8 = prim.constant "reduce() of empty iterable with no initial value" : !prim.str
        %9 = prim.call(%7, %8) : !prim.any
        prim.raise(%9)
      } else {
        prim.yield()
      }
      prim.yield(%total_2)
    }
    %10 = prim.iter(%items) : !prim.any
    %total_3 = prim.loop(%total) : !prim.any {
    ^bb0(%total_4: !prim.any):
      %11 = prim.has_next(%10) : !prim.bool
      prim.if(%11) {
        prim.yield()
      } else {
        prim.break(%total_4)
      }
      %item = prim.advance(%10) : !prim.any
      %12 = prim.defined "total" (%total_4) : !prim.any
      %total_5 = prim.call(%function, %12, %item) : !prim.any
      prim.continue(%total_5)
    }
    %13 = prim.defined "total" (%total_3) : !prim.any
    prim.return(%13)
  }
  module.func @insertion_sort (%items: !prim.list<!prim.any>, %ranks: !prim.list<!prim.any>, %descending: !prim.bool) -> !prim.none parameters ["items", "ranks", "descending"] {
    %placed = prim.make_list() : !prim.list<!prim.any>
    %placed_ranks = prim.make_list() : !prim.list<!prim.any>
    %0 = prim.constant builtin<"zip"> : !prim.function
    %1 = prim.call(%0, %items, %ranks) : !prim.any
    %2 = prim.iter(%1) : !prim.any
    prim.loop() {
      %3 = prim.has_next(%2) : !prim.bool
      prim.if(%3) {
        prim.yield()
      } else {
        prim.break()
      }
      %4 = prim.advance(%2) : !prim.any
      %5 = prim.constant 2 : !prim.int
      %6 = prim.unpack(%4, %5) : !prim.any
      %7 = prim.constant 0 : !prim.int
      %item = prim.getitem(%6, %7) : !prim.any
      %8 = prim.constant 1 : !prim.int
      %rank = prim.getitem(%6, %8) : !prim.any
      %9 = prim.constant builtin<"len"> : !prim.function
      %10 = prim.call(%9, %placed) : !prim.int
      %11 = prim.constant 0 : !prim.int
      %12 = prim.make_tuple(%11, %10) : !prim.tuple<!prim.int, !prim.int>
      %13 = prim.constant 2 : !prim.int
      %14 = prim.unpack(%12, %13) : !prim.any
      %15 = prim.constant 0 : !prim.int
      %low = prim.getitem(%14, %15) : !prim.any
      %16 = prim.constant 1 : !prim.int
      %high = prim.getitem(%14, %16) : !prim.any
      %low_1 = prim.loop(%high, %low) : !prim.any {
      ^bb0(%high_1: !prim.any, %low_2: !prim.any):
        %17 = prim.lt(%low_2, %high_1) : !prim.any
        prim.if(%17) {
          prim.yield()
        } else {
          prim.break(%low_2)
        }
        %18 = prim.add(%low_2, %high_1) : !prim.any
        %19 = prim.constant 2 : !prim.int
        %middle = prim.floordiv(%18, %19) : !prim.any
        %other = prim.getitem(%placed_ranks, %middle) : !prim.any
        %is_before = prim.if(%descending) : !prim.any {
          %20 = prim.lt(%other, %rank) : !prim.any
          prim.yield(%20)
        } else {
          %21 = prim.lt(%rank, %other) : !prim.any
          prim.yield(%21)
        }
        %high_2, %low_3 = prim.if(%is_before) : !prim.any, !prim.any {
          prim.yield(%middle, %low_2)
        } else {
          %22 = prim.constant 1 : !prim.int
          %low_4 = prim.add(%middle, %22) : !prim.any
          prim.yield(%high_1, %low_4)
        }
        prim.continue(%high_2, %low_3)
      }
      %23 = module.call_method "insert" (%placed, %low_1, %item) : !prim.any
      %24 = module.call_method "insert" (%placed_ranks, %low_1, %rank) : !prim.any
      prim.continue()
    }
    %25 = module.call_method "clear" (%items) : !prim.any
    %26 = module.call_method "extend" (%items, %placed) : !prim.any
    %27 = prim.constant none : !prim.none
    prim.return(%27)
  }
}
