# RUN: tsopt %s | filecheck %s


# A variable that the branches assign becomes a result of the `prim.if`.
# CHECK-LABEL: module.func @branches
# CHECK:      %[[Y:\w+]] = prim.if(%flag)
# CHECK-NEXT:   %[[NEGATED:\w+]] = prim.neg(%x)
# CHECK-NEXT:   prim.yield(%[[NEGATED]])
# CHECK-NEXT: } else {
# CHECK-NEXT:   prim.yield(%x)
# CHECK-NEXT: }
# CHECK-NEXT: prim.return(%[[Y]])
def branches(x, flag):
    y = x
    if flag:
        y = -x
    return y


# A variable that an iteration assigns is an argument of the loop's body, and a result if it is read afterwards.
# CHECK-LABEL: module.func @loop
# CHECK:      %[[ITERATOR:\w+]] = prim.iter(%items)
# CHECK-NEXT: %[[RESULT:\w+]] = prim.loop(%start)
# CHECK-NEXT: ^{{\w+}}(%[[TOTAL:\w+]]: !prim.any):
# CHECK-NEXT:   %[[GOES_ON:\w+]] = prim.has_next(%[[ITERATOR]])
# CHECK-NEXT:   prim.if(%[[GOES_ON]])
# CHECK:          prim.break(%[[TOTAL]])
# CHECK:        %[[ITEM:\w+]] = prim.advance(%[[ITERATOR]])
# CHECK-NEXT:   %[[SUM:\w+]] = prim.add(%[[TOTAL]], %[[ITEM]])
# CHECK-NEXT:   prim.continue(%[[SUM]])
# CHECK-NEXT: }
# CHECK-NEXT: prim.return(%[[RESULT]])
def loop(items, start):
    total = start
    for item in items:
        total = total + item
    return total


examples = [(branches, 1, True), (loop, [1], 0)]
